// The version of these headers. unfrag_version() gives that of the library.

#ifndef UNFRAG_VERSION_H_
#define UNFRAG_VERSION_H_

#define UNFRAG_VERSION_MAJOR 0
#define UNFRAG_VERSION_MINOR 1
#define UNFRAG_VERSION_PATCH 0

#endif  // UNFRAG_VERSION_H_
