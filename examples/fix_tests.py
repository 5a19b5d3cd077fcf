"""Fix failing tests."""
