"""Config files in, frozen records out; and the edits that commands make."""
