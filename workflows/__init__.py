"""The loan platform's workflows."""
