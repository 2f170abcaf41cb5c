"""Named values, such as a total or a due date: their types, their spellings and their places."""
