//! Migrations, pools and images.
