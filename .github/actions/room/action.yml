name: Make room
description: Removes two toolkits from a hosted runner, whose promised 14 GB are few for builds of torch.
runs:
  using: composite
  steps:
    - shell: bash
      run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
