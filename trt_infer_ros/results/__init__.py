"""What models find, and how it is drawn and merged."""
