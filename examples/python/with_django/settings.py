"""Run with `python -m django COMMAND --settings settings`. PGHOST and PGUSER name the server."""

import os

DATABASES = {
    "default": {"ENGINE": "django.db.backends.postgresql", "NAME": os.environ["PGDATABASE"]}
}
INSTALLED_APPS = ["django.contrib.postgres", "notes"]
