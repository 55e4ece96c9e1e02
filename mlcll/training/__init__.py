"""What the two engines share: settings, the hold-out, selection and rules for sets."""
