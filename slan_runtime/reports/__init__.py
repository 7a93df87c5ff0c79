"""What people read: self-contained HTML pages, and users' text made safe to show."""
