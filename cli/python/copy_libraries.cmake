# Copies into the wheel the libraries that `files` need. The host brings the C and C++ runtimes, and NVIDIA's.
file(GET_RUNTIME_DEPENDENCIES
  MODULES ${files}
  RESOLVED_DEPENDENCIES_VAR libraries
  CONFLICTING_DEPENDENCIES_PREFIX several
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+|fkq|cu[a-zA-Z]*|nv[a-zA-Z]*)\\.so")
# /lib and /usr/lib, or a link of Debian's alternatives, lead to one library by two paths.
foreach(name IN LISTS several_FILENAMES)
  list(GET several_${name} 0 library)
  list(APPEND libraries ${library})
endforeach()
foreach(library IN LISTS libraries)
  cmake_path(GET library FILENAME name)
  file(COPY_FILE ${library} "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/fkq/lib/${name}")
endforeach()
