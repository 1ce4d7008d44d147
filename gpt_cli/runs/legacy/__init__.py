"""All that is known about the formats of earlier releases, so that their runs still open."""
