"""An exported model: what its file says about it, and the session that runs its step."""
