"""What an ssh client's command line asks for."""
