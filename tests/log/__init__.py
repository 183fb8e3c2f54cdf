"""What the engine may assume of a log and a board, whatever stands behind them."""
