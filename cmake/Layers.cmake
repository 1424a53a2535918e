# proto <- shared <- envs <- server, client. A target sees a top-level folder only through its layer, so
# `#include "server/..."` does not compile in the client, nor the other way round.
function(envring_layer name)
  set(root ${PROJECT_BINARY_DIR}/layers/${name})
  file(MAKE_DIRECTORY ${root})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${name} ${root}/${name} SYMBOLIC)
  add_library(layer_${name} INTERFACE)
  target_include_directories(layer_${name} INTERFACE ${root})
endfunction()

foreach(name proto shared envs server client)
  envring_layer(${name})
endforeach()
