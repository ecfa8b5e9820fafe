"""What the platform stands on: settings, the database, the object store, logs, metrics, Ray."""
