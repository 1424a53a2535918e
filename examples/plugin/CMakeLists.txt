cmake_minimum_required(VERSION 3.22)
project(puck LANGUAGES CXX)

find_package(envring REQUIRED)
add_library(puck MODULE puck.cc)
target_link_libraries(puck PRIVATE envring::env)
