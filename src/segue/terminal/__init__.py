"""What a person sees of a run. Everything here is drawn from events."""
