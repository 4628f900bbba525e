"""Several agents in one environment: who plays which agent, in training and in evaluation."""
