"""Who may call: tokens, TLS, client certificates, and credentials made at first start."""
