"""Making the leading axis of a static model symbolic."""
