"""The web page that shows runs and a cluster, and the same page as a report in one file."""
