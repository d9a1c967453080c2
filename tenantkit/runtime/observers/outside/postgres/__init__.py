"""Hooks for PostgreSQL's drivers."""

from tenantkit.runtime.observers.outside.postgres import asyncpg, psycopg, psycopg2

_DRIVERS = (asyncpg, psycopg, psycopg2)  # Importing each adds its hooks.
