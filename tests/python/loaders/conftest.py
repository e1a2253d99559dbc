import os

# Importing torch may load libtpu, which would otherwise ask the cloud metadata server.
os.environ["TPU_SKIP_MDS_QUERY"] = "1"
