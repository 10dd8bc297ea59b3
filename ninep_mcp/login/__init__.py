"""OAuth logins and the keychain: where the config's store meets the protocol. None of it runs inside the daemon."""
