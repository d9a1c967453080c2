"""What depends on the SDK's version, or on its or the server's private details."""
