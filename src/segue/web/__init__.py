"""The dashboard. It reads the journal, and acts through `segue.control`. docs/dashboard.md describes it."""
