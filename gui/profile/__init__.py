"""The Profile page: where one token's time goes."""
