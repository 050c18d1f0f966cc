"""What generated scripts may need in any framework. Each is copied in where it is used."""
