"""Planning for CPUs: candidates, their costs, and the contractions' microkernels."""
