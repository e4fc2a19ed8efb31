"""The demo show and the catalogue of public-domain plays."""
