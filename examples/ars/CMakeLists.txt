cmake_minimum_required(VERSION 3.22)
project(ars LANGUAGES CXX)

find_package(envring REQUIRED)
add_executable(ars ars.cc)
target_link_libraries(ars PRIVATE envring::client)
