"""The HTML pages. They only read: their forms post to the API."""
