INSTALLED_APPS = ["notes"]
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": "notes.db",
        "TEST": {"NAME": "test-notes.db"},
    }
}
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
