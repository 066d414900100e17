"""The camera node: devices, files and streams, published as shared frames."""
