"""People write summaries, or rate pairs of them, on a local page or in a spreadsheet."""
