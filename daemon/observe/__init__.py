"""The health verdict, metrics, the status page and logs. Nothing here decides what becomes of an image."""
