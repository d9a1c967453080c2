from contextvars import ContextVar

from django.db import models

current_org = ContextVar("current_org")


class OfThisOrg(models.Manager):
    def get_queryset(self):
        return super().get_queryset().filter(org=current_org.get())


class Note(models.Model):
    org = models.TextField()
    key = models.TextField()
    text = models.TextField()
    published = models.BooleanField(default=False)

    everyones = models.Manager()
    objects = OfThisOrg()
