"""What everything else stands on: errors, time, cancellation, scopes and waiting."""
