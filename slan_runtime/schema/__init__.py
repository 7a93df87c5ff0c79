"""What can be measured: sensors, their names, units and possible values."""
