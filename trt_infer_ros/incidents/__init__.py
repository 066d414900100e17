"""The flight recorder, and the incidents that it writes."""
