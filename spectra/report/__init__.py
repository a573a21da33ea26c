"""What people read: the verdict, the tables and the page."""
