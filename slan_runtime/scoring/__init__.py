"""The batch engine: risks, alerts and attributions for many stays at once."""
