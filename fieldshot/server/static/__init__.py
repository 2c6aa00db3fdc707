"""The static files of the review app and of the API's page. They need no build step."""
