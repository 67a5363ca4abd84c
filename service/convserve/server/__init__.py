"""The gRPC server: handlers, admission, authentication, metrics and settings."""
