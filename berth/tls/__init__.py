"""Berth's certificates, and the keyring that stores their authorities."""
