//! Stand-ins and simulators for the platforms.
