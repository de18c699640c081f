"""Operations that are tuned for speed. reference.py has the plain formula that each one equals."""
