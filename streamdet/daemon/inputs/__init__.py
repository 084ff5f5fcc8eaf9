"""The daemon's inputs. To add a kind, subclass Input and register it in factory.INPUT_CLASSES."""
