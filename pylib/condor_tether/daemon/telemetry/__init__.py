"""Usage, health, ads and metrics. Nothing here can end, refuse or limit anything."""
