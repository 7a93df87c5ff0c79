"""Messages from monitors, laboratories and admission systems: JSON, FHIR R4 and HL7 v2."""
