"""What runs inside actors and trials. Workers import these modules, so they import no system."""
