<?xml version="1.0"?>
<!DOCTYPE suppressions PUBLIC
    "-//Checkstyle//DTD SuppressionFilter Configuration 1.2//EN"
    "https://checkstyle.org/dtds/suppressions_1_2.dtd">
<suppressions>
  <!-- Nothing here is a library, and a comment that repeats a method's name helps nobody. -->
  <suppress checks="MissingJavadocMethod"/>
</suppressions>
