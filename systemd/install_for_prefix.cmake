# Installs what depends on the prefix, which `cmake --install --prefix` may change after the build.
cmake_policy(VERSION 3.25)

# CMake has taken the last slash off, so the root is empty.
get_filename_component(prefix "${CMAKE_INSTALL_PREFIX}/" ABSOLUTE)
get_filename_component(bindir "${bindir}" ABSOLUTE BASE_DIR "${prefix}")
if(prefix MATCHES "^/(usr|usr/local)?$")
  set(config_folder /etc/fkq)
else()
  set(config_folder "${prefix}/etc/fkq")
endif()
set(config "${config_folder}/fkqd.toml")

if(EXISTS "$ENV{DESTDIR}${config}")
  message(STATUS "Keeping: $ENV{DESTDIR}${config}")
else()
  file(INSTALL "${sources}/fkqd.toml" DESTINATION "${config_folder}")
endif()

# In a unit, a percent sign starts a specifier.
string(REPLACE % %% bindir "${bindir}")
string(REPLACE % %% config "${config}")
# A folder of its own, so that installs can run side by side and root leaves nothing in a user's build.
string(RANDOM name)
foreach(kind system user)
  configure_file("${sources}/${kind}/fkqd.service.in" "${scratch}/${name}/${kind}/fkqd.service" @ONLY)
  file(INSTALL "${scratch}/${name}/${kind}/fkqd.service" DESTINATION "${prefix}/${${kind}_units}")
endforeach()
file(REMOVE_RECURSE "${scratch}/${name}")

# Debian's zsh keeps site-functions for /usr/local.
if(prefix STREQUAL "/usr" AND EXISTS /etc/debian_version)
  file(INSTALL "${sources}/completion/_fkq" DESTINATION "${prefix}/share/zsh/vendor-completions")
else()
  file(INSTALL "${sources}/completion/_fkq" DESTINATION "${prefix}/share/zsh/site-functions")
endif()
