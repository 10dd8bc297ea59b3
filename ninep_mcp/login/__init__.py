"""OAuth logins and keychain access, joining the config store to the protocol. None of it runs inside the daemon."""
